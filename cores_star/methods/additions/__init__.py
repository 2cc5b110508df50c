"""What this project adds to the paper's two stages. settings/additions.py names the flag of each."""
