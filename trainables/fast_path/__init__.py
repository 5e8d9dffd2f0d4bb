"""All that replaces parts of Keras for speed. `fast_path: false` turns it off."""
