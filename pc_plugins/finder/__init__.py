"""`find`: watching a script that no adapter knows, and drafting one that is proved on its evaluations."""
