//! Secrets at rest: the catalog holds them encrypted, and the key lies elsewhere.

use std::io::{ErrorKind, Write};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hkdf;
use ring::rand::{SecureRandom, SystemRandom};
use vatn_base::{Error, Result};

use super::Lake;

/// In the lake folder. Its text may be given as [`KEY_VARIABLE`] to other servers.
pub(super) const KEY_FILE: &str = "secret.key";
const KEY_VARIABLE: &str = "VATN_SECRET_KEY";
const SHORTEST_KEY: usize = 32;
/// Names the cipher, so that a later one can be told apart.
const SEALED: &str = "aes256gcm:";

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Error::internal("the system gave no randomness"))?;
    Ok(bytes)
}

fn derive(text: &str, source: &str) -> Result<LessSafeKey> {
    if text.trim().len() < SHORTEST_KEY {
        return Err(Error::invalid(format!("the key in {source} is too short")).with_hint(format!(
            "give {SHORTEST_KEY} or more random characters, as from openssl rand -base64 32"
        )));
    }
    let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, b"vatn").extract(text.trim().as_bytes());
    let key =
        secret.expand(&[b"secrets"], &AES_256_GCM).map_err(|_| Error::internal("cannot derive a key"))?;
    Ok(LessSafeKey::new(UnboundKey::from(key)))
}

/// The file appears whole, for its owner alone, and never replaces one that another process has made.
fn create_key_file(folder: &Path, text: &str) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().prefix(KEY_FILE).tempfile_in(folder)?;
    writeln!(file, "{text}")?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(folder.join(KEY_FILE)) {
        Err(e) if e.error.kind() != ErrorKind::AlreadyExists => Err(e.error),
        _ => std::fs::File::open(folder)?.sync_all(),
    }
}

impl Lake {
    /// The key and where it came from, if there is one.
    fn secret_key(&self) -> Result<Option<(LessSafeKey, String)>> {
        let path = self.folder().join(KEY_FILE);
        let (text, source) = match self.variable(KEY_VARIABLE) {
            Some(text) => (text.to_owned(), KEY_VARIABLE.to_owned()),
            None => match std::fs::read_to_string(&path) {
                Ok(text) => (text, path.display().to_string()),
                Err(e) if e.kind() == ErrorKind::NotFound => return Ok(None),
                Err(e) => {
                    return Err(Error::unavailable(format!("cannot read {}", path.display())).because(e));
                }
            },
        };
        Ok(Some((derive(&text, &source)?, source)))
    }

    /// Encrypts a secret so that it opens only for the same `purpose`. The first one makes the key.
    pub fn seal(&self, secret: &str, purpose: &str) -> Result<String> {
        let unmade = || Error::unavailable(format!("cannot make {}", self.folder().join(KEY_FILE).display()));
        if self.secret_key()?.is_none() {
            create_key_file(self.folder(), &BASE64.encode(random::<32>()?))
                .map_err(|e| unmade().because(e))?;
        }
        let (key, _) = self.secret_key()?.ok_or_else(unmade)?;
        let (nonce, mut bytes) = (random::<NONCE_LEN>()?, secret.as_bytes().to_vec());
        key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(purpose), &mut bytes)
            .map_err(|_| Error::internal("cannot encrypt a secret"))?;
        Ok(format!("{SEALED}{}", BASE64.encode([&nonce[..], &bytes].concat())))
    }

    pub fn unseal(&self, sealed: &str, purpose: &str) -> Result<String> {
        let way_out = format!(
            "set {KEY_VARIABLE} to the key that it was stored with (the text of that lake folder's {KEY_FILE}), \
             or give the secret again with ALTER"
        );
        let Some((key, source)) = self.secret_key()? else {
            let file = self.folder().join(KEY_FILE);
            return Err(Error::invalid("the key of the lake's secrets is missing")
                .because(format!("{KEY_VARIABLE} is not set, and there is no {}", file.display()))
                .with_hint(way_out));
        };
        let open = || {
            let mut bytes = BASE64.decode(sealed.strip_prefix(SEALED)?).ok()?;
            let (nonce, rest) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
            let plain =
                key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(purpose), rest).ok()?;
            String::from_utf8(plain.to_vec()).ok()
        };
        open().ok_or_else(|| {
            Error::invalid(format!("the key in {source} does not open the stored secret"))
                .because("it was stored with another key, or its entry in the catalog has been altered")
                .with_hint(way_out)
        })
    }
}
