"""One verdict on lost time, from those on the parts of a large run."""
