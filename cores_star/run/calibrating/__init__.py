"""What a trained model is told about itself: its temperature, its thresholds and what looks familiar."""
