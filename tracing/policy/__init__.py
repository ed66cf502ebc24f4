"""What tracing may do with each piece of code and each object that it meets. The default is to refuse."""
