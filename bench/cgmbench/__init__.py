"""The driver of cgmalloc's benchmark."""
