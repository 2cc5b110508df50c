"""The adaptive rule's noise model: features and labels in, label posteriors out. It needs no run."""
