"""What users can ask for. Each option is declared once, and serves as flag, TOML key and field."""
