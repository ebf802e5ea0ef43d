"""Reading and writing: tables, model files and other programs' formats."""
