//! Reads parts of a zip archive on a server, by range requests.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use tokio::sync::{mpsc, oneshot};
use url::Url;
use zip::ZipArchive;

use super::Net;
use crate::base::{Result, blocking};

/// A request's size doubles from the first to the second for as long as the reading goes straight on.
const WINDOWS: Range<u64> = 64 << 10..16 << 20;

type Asked = (Range<u64>, oneshot::Sender<Vec<u8>>);

pub struct RemoteFile {
    size: u64,
    position: u64,
    /// The last answer, and where it lies in the file.
    window: (u64, Vec<u8>),
    requests: mpsc::Sender<Asked>,
}

impl RemoteFile {
    fn move_window(&mut self) -> Option<()> {
        let (start, length) = (self.window.0, self.window.1.len() as u64);
        let goes_on = (start + length..start + length + WINDOWS.start).contains(&self.position);
        let length = if goes_on { (2 * length).clamp(WINDOWS.start, WINDOWS.end) } else { WINDOWS.start };
        // A zip archive is first read backwards from its end.
        let start = self.position.min(self.size.saturating_sub(WINDOWS.start));
        let (range, (sender, answer)) = (start..self.size.min(start + length), oneshot::channel());
        self.requests.blocking_send((range.clone(), sender)).ok()?;
        self.window = (start, answer.blocking_recv().ok().filter(|bytes| bytes.len() as u64 == range.end - start)?);
        Some(())
    }
}

impl Read for RemoteFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.size {
            return Ok(0);
        }
        if !(self.window.0..self.window.0 + self.window.1.len() as u64).contains(&self.position) {
            self.move_window().ok_or_else(|| io::Error::other("the server gave another part than was asked for"))?;
        }
        let count = (&self.window.1[(self.position - self.window.0) as usize..]).read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for RemoteFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl Net {
    /// Runs `work` on the archive at `url`. `None` if the server gives only whole files.
    pub(super) async fn with_zip<T: Send + 'static>(
        &self,
        url: &Url,
        size: u64,
        work: impl FnOnce(ZipArchive<RemoteFile>) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let (requests, mut asked) = mpsc::channel::<Asked>(1);
        let file = RemoteFile { size, position: 0, window: Default::default(), requests };
        let serve = async move {
            while let Some((range, answer)) = asked.recv().await {
                let Some(bytes) = self.part(url, range).await? else { return Ok(false) };
                let _ = answer.send(bytes);
            }
            Result::<bool>::Ok(true)
        };
        let (has_ranges, outcome) = tokio::join!(serve, blocking(move || work(ZipArchive::new(file)?)));
        if has_ranges? { outcome.map(Some) } else { Ok(None) }
    }
}
