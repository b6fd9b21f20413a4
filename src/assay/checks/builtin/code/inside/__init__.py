"""Programs that are copied into sandboxes. They import only each other and the standard library."""
