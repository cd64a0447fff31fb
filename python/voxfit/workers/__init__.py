"""Several workers: their places, their launcher, their process groups, and the doctor of their links."""
