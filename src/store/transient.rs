//! Outputs that are too large to keep. While one process holds such a file, others that need it copy it from there.

use super::{FileRef, Shelf, Store, Temp};
use crate::base::{Digest, Result};

impl Store {
    /// Renames a temporary file after its digest, so that `copy_transient` finds it for as long as it lasts.
    pub fn share_transient(&self, temp: Temp, file: &FileRef) -> Result<Temp> {
        let shared = Temp(temp.with_extension(file.digest.to_string()));
        super::access::share(&temp);
        fs_err::rename(&*temp, &*shared)?;
        Ok(shared)
    }

    /// `None` if no process holds an intact copy.
    pub fn copy_transient(&self, file: &FileRef) -> Result<Option<Temp>> {
        let digest = file.digest.to_string();
        let held = walkdir::WalkDir::new(self.shelf(Shelf::Scratch)).min_depth(2).max_depth(2);
        for entry in held.into_iter().flatten() {
            if entry.path().extension().is_none_or(|extension| *extension != *digest) {
                continue;
            }
            let copy = self.temp();
            // Its holder may remove it at any moment, or may have died in the middle of a write.
            if std::fs::copy(entry.path(), &*copy).is_ok() && Digest::of_file(&copy)? == file.digest {
                return self.share_transient(copy, file).map(Some);
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share(store: &Store, text: &str) -> (Temp, FileRef) {
        let temp = store.temp();
        std::fs::write(&*temp, text).unwrap();
        let file = FileRef { private: true, ..FileRef::of(&temp).unwrap() };
        (store.share_transient(temp, &file).unwrap(), file)
    }

    #[test]
    fn a_file_is_found_while_any_process_holds_it() {
        let folder = tempfile::tempdir().unwrap();
        let [maker, second, third] = [(); 3].map(|()| Store::open(folder.path()).unwrap());
        let (made, file) = share(&maker, "preprocessed");
        let _other = share(&maker, "something else");
        let copy = second.copy_transient(&file).unwrap().unwrap();
        drop(made);
        let copy_of_copy = third.copy_transient(&file).unwrap().unwrap();
        assert_eq!(std::fs::read_to_string(&*copy_of_copy).unwrap(), "preprocessed");
        drop((copy, copy_of_copy));
        assert!(maker.copy_transient(&file).unwrap().is_none());
    }

    #[test]
    fn a_damaged_file_is_passed_over() {
        let folder = tempfile::tempdir().unwrap();
        let [maker, other] = [(); 2].map(|()| Store::open(folder.path()).unwrap());
        let (damaged, file) = share(&maker, "preprocessed");
        std::fs::write(&*damaged, "PREPROCESSED").unwrap();
        assert!(other.copy_transient(&file).unwrap().is_none());
        let _intact = share(&maker, "preprocessed");
        let copy = other.copy_transient(&file).unwrap().unwrap();
        assert_eq!(std::fs::read_to_string(&*copy).unwrap(), "preprocessed");
    }
}
