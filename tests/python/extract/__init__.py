"""Plans that start with `extract`, on the tables of each library."""
