"""From a reference to a model's files, and the formats that those files are in."""
