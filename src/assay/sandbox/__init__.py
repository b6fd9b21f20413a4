"""Running untrusted code, in bubblewrap."""
