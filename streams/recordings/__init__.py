"""Recording a stream, and playing a recording or files into the topics."""
