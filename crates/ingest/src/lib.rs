//! Getting data in, exactly once: `COPY INTO`, volumes, and pipes from files, Kafka and HTTP.

pub mod pipe;
pub mod push;
pub mod rejects;
pub mod volume;

/// Every kind of source.
const CONNECTORS: &[&dyn pipe::Connector] = &[&push::Http];

pub fn plug(extensions: &mut vatn_engine::Extensions) {
    volume::plug(extensions);
    extensions.grammar.extend([pipe::GRAMMAR, rejects::GRAMMAR]);
    extensions.system_tables.push(pipe::SYSTEM_TABLES);
}
