"""Loading, running and comparing sequence classifiers."""
