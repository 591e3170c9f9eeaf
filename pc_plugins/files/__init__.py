"""Reading and writing: score files, corrections, spreadsheets and xlsa17 folders."""
