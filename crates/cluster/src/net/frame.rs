//! A message on the wire: two lengths of four bytes each, then JSON, then a payload of plain bytes.

use std::io;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::within;

/// The largest message, such as one task's plan.
pub(crate) const MOST_BYTES: usize = 1 << 30;
/// Patience runs for each part of this size, so a slow line is not taken for a dead one.
const STEP_BYTES: usize = 256 << 10;

pub(crate) type Output = dyn AsyncWrite + Send + Unpin;
pub(crate) type Input = dyn AsyncRead + Send + Unpin;

fn too_large(bytes: usize, most: usize) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("a message of {bytes} bytes is over the limit of {most}"),
    )
}

pub(crate) fn out_of_turn() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a message came out of turn")
}

pub(crate) async fn send(
    output: &mut Output,
    message: &(impl Serialize + Sync),
    payload: &[u8],
) -> io::Result<()> {
    let mut head = vec![0; 8];
    serde_json::to_writer(&mut head, message)?;
    let text = head.len() - 8;
    if text + payload.len() > MOST_BYTES {
        return Err(too_large(text + payload.len(), MOST_BYTES));
    }
    head[..4].copy_from_slice(&(text as u32).to_be_bytes());
    head[4..8].copy_from_slice(&(payload.len() as u32).to_be_bytes());
    // A small message leaves in one packet.
    let (near, far) = payload.split_at(payload.len().min(8 << 10));
    head.extend(near);
    output.write_all(&head).await?;
    output.write_all(far).await?;
    output.flush().await
}

pub(crate) async fn receive<T: DeserializeOwned>(
    input: &mut Input,
    most_bytes: usize,
    patience: Duration,
) -> io::Result<(T, Vec<u8>)> {
    let lengths = within(patience, input.read_u64()).await.map_err(closed)?;
    let (text, payload) = ((lengths >> 32) as usize, lengths as u32 as usize);
    if text + payload > most_bytes {
        return Err(too_large(text + payload, most_bytes));
    }
    // The parser's own words could quote a token.
    let message = serde_json::from_slice(&read(input, text, patience).await?)
        .map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "a message is not one of vatn's"))?;
    Ok((message, read(input, payload, patience).await?))
}

async fn read(input: &mut Input, length: usize, patience: Duration) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    for part in bytes.chunks_mut(STEP_BYTES) {
        within(patience, input.read_exact(part)).await.map_err(closed)?;
    }
    Ok(bytes)
}

fn closed(error: io::Error) -> io::Error {
    match error.kind() {
        kind @ io::ErrorKind::UnexpectedEof => io::Error::new(kind, "the connection was closed"),
        _ => error,
    }
}
