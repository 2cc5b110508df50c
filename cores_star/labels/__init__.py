"""What is known of a set's labels, and the statistics on it that both a run and its report use."""
