"""What comes in and what goes out: the declared fields, validated records, the city's calendar and messages."""
