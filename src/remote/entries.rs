//! The server as a plain cache of named entries: each is the one output of an action that is never run.

use std::collections::BTreeMap;

use super::api::action_cache_client::ActionCacheClient;
use super::fault::{ANSWER, within};
use super::{Action, Answer, Blob, Client, Command, Content, Folder, api};

const OUTPUT: &str = "entry";

impl Client {
    async fn entry(&self, name: &str) -> Answer<Action> {
        let function = self.session().await?.function;
        let command =
            Command { argv: strings!["cudabuild-cache", name], outputs: strings![OUTPUT], ..Command::default() };
        Ok(Action::new(function, command, Folder::default(), &BTreeMap::new()))
    }

    /// Where an entry's bytes are, if the server still has them.
    pub async fn find(&self, name: &str) -> Answer<Option<Blob>> {
        let Some(result) = self.result(self.entry(name).await?.id).await? else { return Ok(None) };
        let blob = Blob::named_by(result.output_files.first().and_then(|file| file.digest.as_ref()))?;
        Ok(self.missing([blob]).await?.is_empty().then_some(blob))
    }

    pub async fn put(&self, name: &str, bytes: Vec<u8>) -> Answer<()> {
        let session = self.session().await?;
        let mut entry = self.entry(name).await?;
        let blob = session.function.of(&bytes);
        entry.blobs.insert(blob, Content::Bytes(bytes.into()));
        self.upload(&entry.blobs).await?;
        let file = api::OutputFile { path: OUTPUT.to_owned(), digest: Some(blob.digest()), ..Default::default() };
        let request = api::UpdateActionResultRequest {
            instance_name: self.config.instance.clone(),
            action_digest: Some(entry.id.digest()),
            action_result: Some(api::ActionResult { output_files: vec![file], ..Default::default() }),
            digest_function: session.function.number(),
            ..Default::default()
        };
        let write =
            |line| within(ANSWER, async { ActionCacheClient::new(line).update_action_result(request.clone()).await });
        self.retried(write).await.map(drop)
    }
}
