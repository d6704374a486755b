"""How a class from the YAML comes to fill a slot of the model."""
