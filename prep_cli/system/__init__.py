"""What prep needs of the operating system: digests, atomic files, locks, threads."""
