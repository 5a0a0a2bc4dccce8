//! What a release left under `releases/`. Nothing there changes once that release is out.

use std::fs::File;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use serde_json::Value;
use tempfile::TempDir;

use crate::process::{Serving, hubsim};

/// An archive keeps empty directories and line ends, which git does not.
pub const ARCHIVE: &str = "stored.tar.gz";
pub const EXPECTED: &str = "expected.json";

pub fn here(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compatibility").join(path)
}

pub struct Release {
    pub directory: PathBuf,
    unpacked: TempDir,
}

impl Release {
    pub fn unpack(directory: PathBuf) -> Self {
        let (unpacked, archive) = (TempDir::new().unwrap(), File::open(directory.join(ARCHIVE)).unwrap());
        tar::Archive::new(GzDecoder::new(archive)).unpack(&unpacked).unwrap();
        Self { directory, unpacked }
    }

    pub fn first() -> Self {
        Self::unpack(here("releases/0.1.0"))
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let later = std::fs::read_dir(here("releases")).unwrap().map(|entry| entry.unwrap().path());
        let later = later.filter(|path| path.is_dir() && !path.ends_with("0.1.0"));
        std::iter::once(Self::first()).chain(later.map(Self::unpack))
    }

    /// In a fresh copy of the archive.
    pub fn path(&self, name: &str) -> PathBuf {
        self.unpacked.path().join(name)
    }

    pub fn expected(&self) -> Value {
        serde_json::from_slice(&std::fs::read(self.directory.join(EXPECTED)).unwrap()).unwrap()
    }

    pub fn serve(&self) -> Serving {
        serve(self.unpacked.path())
    }
}

/// An account's directory is stored as an absolute path, so a copy has to name each again.
pub fn serve(root: &Path) -> Serving {
    let accounts = ["one", "two"].map(|name| format!("--tier={name}=dir:{}", root.join(name).display()));
    Serving::by(hubsim().arg("--data").arg(root.join("data")).args(accounts))
}
