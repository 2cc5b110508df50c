"""What each stage trains on, and with which loss. Objectives never see true labels or test data."""
