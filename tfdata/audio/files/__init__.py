"""Audio files as bytes. libsndfile and FFmpeg decode; these modules catch what they would lose silently."""
