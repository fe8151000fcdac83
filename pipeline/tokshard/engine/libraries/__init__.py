"""Makes a tokenizer.json of what another library has loaded, with the model's config in memory."""
