"""The learner's durable state, in RocksDB."""
