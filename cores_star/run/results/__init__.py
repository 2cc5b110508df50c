"""From a trained model to a finished folder: scores, findings, tables and the closing summary."""
