"""The user's files: tables, and the network, events and messages that they hold."""
