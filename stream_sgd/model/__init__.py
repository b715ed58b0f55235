"""The learner. It knows dicts, tables and arrays, and no file but its checkpoint."""
