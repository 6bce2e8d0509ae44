//! Volumes: folders of any files, under grants. The engine resolves `volume://` paths for every reader.

mod files;
mod manage;
mod transfer;

use vatn_engine::Extensions;

pub use files::{Download, Entry, Page, VolumeFiles};

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.grammar.extend([manage::GRAMMAR, transfer::GRAMMAR]);
    extensions.system_tables.push(manage::TABLES);
}
