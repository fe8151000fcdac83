"""The places that hold files, for inputs and outputs alike. `locate` is the way in."""
