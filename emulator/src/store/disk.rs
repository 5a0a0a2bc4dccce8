//! The file layer. The store touches its files only through this, so that tests can cut the power under it.

use std::fmt::Debug;
use std::fs::{self, File};
use std::io::{self, ErrorKind, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Nothing survives a power loss until it is synced: a file's content with the file, and its name with its directory.
pub trait Disk: Debug + Send + Sync {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// An empty file, in place of any that is there.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    fn create_directories(&self, path: &Path) -> io::Result<()>;
    /// The names in a directory. One that is missing has none.
    fn list(&self, directory: &Path) -> io::Result<Vec<String>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, or a directory with all that is in it. It succeeds if there is neither.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Syncs files and directories, and passes over those that are gone.
    fn sync(&self, paths: &[PathBuf]) -> io::Result<()>;
    /// Differs each time that the machine starts, where the system tells.
    fn boot(&self) -> Option<String>;
}

pub trait DiskFile: Debug + Send + Sync {
    fn len(&self) -> io::Result<u64>;
    fn read_at(&self, position: u64, into: &mut [u8]) -> io::Result<()>;
    fn write_at(&self, position: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()>;
    fn set_len(&self, length: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Whether it has lost its last name, so that closing it loses its content.
    fn is_removed(&self) -> bool;
}

impl dyn Disk {
    pub fn exists(&self, path: &Path) -> bool {
        !self.open(path).is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }

    pub fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<Arc<dyn DiskFile>> {
        let file = self.create(path)?;
        file.write_at(0, &mut [IoSlice::new(bytes)]).map(|()| file)
    }
}

impl dyn DiskFile {
    /// Up to `most` bytes from `position`.
    pub fn read(&self, position: u64, most: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.len()?.saturating_sub(position).min(most) as usize];
        self.read_at(position, &mut bytes).map(|()| bytes)
    }

    /// Adds a stretch of `source` to its end.
    pub fn append_from(&self, source: &dyn DiskFile, stretch: std::ops::Range<u64>) -> io::Result<()> {
        const STEP: u64 = 1 << 20;
        for position in stretch.clone().step_by(STEP as usize) {
            let mut bytes = vec![0; STEP.min(stretch.end - position) as usize];
            source.read_at(position, &mut bytes)?;
            self.write_at(self.len()?, &mut [IoSlice::new(&bytes)])?;
        }
        Ok(())
    }
}

pub fn unless_missing<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}

#[derive(Debug)]
pub struct SystemDisk;

impl Disk for SystemDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(File::options().read(true).write(true).open(path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(File::options().read(true).write(true).create(true).truncate(true).open(path)?))
    }

    fn create_directories(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        unless_missing(fs::read_dir(directory).and_then(|entries| entries.map(name).collect()))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        unless_missing(if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) })
    }

    fn sync(&self, paths: &[PathBuf]) -> io::Result<()> {
        // One call for the whole file system then costs less than one for each.
        #[cfg(target_os = "linux")]
        if let Some(any) = paths.iter().filter(|_| paths.len() > 64).find_map(|path| File::open(path).ok()) {
            return Ok(rustix::fs::syncfs(any)?);
        }
        paths.iter().try_for_each(|path| match path.is_dir() {
            true if cfg!(unix) => unless_missing(File::open(path).and_then(|directory| directory.sync_all())),
            true => Ok(()),
            false => unless_missing(self.open(path).and_then(|file| file.sync())),
        })
    }

    fn boot(&self) -> Option<String> {
        fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
    }
}

/// Outside Unix a file's position is shared, so its owner lets one caller use it at a time.
impl DiskFile for File {
    fn len(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    #[cfg(unix)]
    fn read_at(&self, position: u64, into: &mut [u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(self, into, position)
    }

    #[cfg(not(unix))]
    fn read_at(&self, position: u64, into: &mut [u8]) -> io::Result<()> {
        io::Seek::seek(&mut &*self, io::SeekFrom::Start(position))?;
        io::Read::read_exact(&mut &*self, into)
    }

    fn write_at(&self, mut position: u64, mut parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            match write_some(self, position, parts) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => {
                    IoSlice::advance_slices(&mut parts, written);
                    position += written as u64;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn set_len(&self, length: u64) -> io::Result<()> {
        File::set_len(self, length)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    #[cfg(unix)]
    fn is_removed(&self) -> bool {
        self.metadata().is_ok_and(|file| std::os::unix::fs::MetadataExt::nlink(&file) == 0)
    }

    #[cfg(not(unix))]
    fn is_removed(&self) -> bool {
        false
    }
}

#[cfg(target_os = "linux")]
fn write_some(file: &File, position: u64, parts: &[IoSlice<'_>]) -> io::Result<usize> {
    Ok(rustix::io::pwritev(file, parts, position)?)
}

#[cfg(not(target_os = "linux"))]
fn write_some(mut file: &File, position: u64, parts: &[IoSlice<'_>]) -> io::Result<usize> {
    io::Seek::seek(&mut file, io::SeekFrom::Start(position))?;
    io::Write::write_vectored(&mut file, parts)
}
