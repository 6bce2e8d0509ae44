//! Getting data in, exactly once: `COPY INTO`, volumes, and pipes from files, Kafka, HTTP and databases.

mod copy;
mod events;
mod files;
mod kafka;
pub mod pipe;
pub mod push;
pub mod rejects;
pub mod volume;

/// Every kind of source.
const CONNECTORS: &[&dyn pipe::Connector] =
    &[&files::Files, &push::Http, &kafka::FromKafka, &kafka::IntoKafka, &pipe::FromCatalog, &pipe::FromTable];

pub fn plug(extensions: &mut vatn_engine::Extensions) {
    volume::plug(extensions);
    extensions.grammar.extend([pipe::GRAMMAR, rejects::GRAMMAR]);
    extensions.system_tables.push(pipe::SYSTEM_TABLES);
    extensions.grammar.push(copy::GRAMMAR);
    extensions.system_tables.push(copy::SYSTEM_TABLES);
    extensions.commit_guards.push(std::sync::Arc::new(pipe::SlotGuard));
    extensions.row_loader = Some(copy::load);
}
