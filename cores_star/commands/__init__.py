"""The work of the commands that neither make one run nor serve a model."""
