"""The parts of the report, one a file. page.SECTIONS lists them."""
