"""From the bytes of a source to blocks of lines: compression, encodings, line ends."""
