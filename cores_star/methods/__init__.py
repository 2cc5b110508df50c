"""What is trained, and how labels are judged. Nothing here sees true labels or held-out images."""
