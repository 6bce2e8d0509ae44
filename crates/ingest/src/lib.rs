//! Getting data in, exactly once: `COPY INTO`, volumes, and pipes from files, Kafka and HTTP.
