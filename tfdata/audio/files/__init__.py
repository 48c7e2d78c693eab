"""Audio files as bytes. libsndfile does the decoding; these modules catch what it would lose silently."""
