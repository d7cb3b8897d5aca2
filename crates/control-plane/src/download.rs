//! A file that is sent while it is being made, so that its size costs no memory.

use futures_util::stream::{self, BoxStream};
use http::{HeaderName, header};
use serde::Serialize;
use tokio::sync::mpsc;

use crate::{Error, Page, PageRequest, Result};

pub struct Download {
    file_name: &'static str,
    /// An error breaks the connection, so that a part is never taken for the whole.
    pub chunks: BoxStream<'static, Result<Vec<u8>>>,
}

pub(crate) struct Sink(mpsc::Sender<Result<Vec<u8>>>);

impl Download {
    pub(crate) fn start<Work>(file_name: &'static str, work: impl FnOnce(Sink) -> Work) -> Self
    where
        Work: Future<Output = Result<()>> + Send + 'static,
    {
        let (sender, mut receiver) = mpsc::channel(2);
        let working = work(Sink(sender.clone()));
        tokio::spawn(async move {
            let outcome =
                tokio::select! { outcome = working => outcome, () = sender.closed() => Ok(()) };
            if let Err(error) = outcome
                && !sender.is_closed()
            {
                error.log();
                let _ = sender.send(Err(error)).await;
            }
        });
        Self {
            file_name,
            chunks: Box::pin(stream::poll_fn(move |context| receiver.poll_recv(context))),
        }
    }

    pub fn headers(&self) -> [(HeaderName, String); 2] {
        let media_type = if self.file_name.ends_with(".csv") {
            "text/csv; charset=utf-8"
        } else {
            "application/x-ndjson"
        };
        [
            (header::CONTENT_TYPE, media_type.to_owned()),
            (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{}\"", self.file_name)),
        ]
    }
}

pub(crate) fn json_line(value: &impl Serialize, text: &mut Vec<u8>) -> Result<()> {
    serde_json::to_writer(&mut *text, value)?;
    text.push(b'\n');
    Ok(())
}

impl Sink {
    pub async fn send(&self, chunk: Vec<u8>) -> Result<()> {
        self.0.send(Ok(chunk)).await.map_err(|_| Error::internal("the reader has gone"))
    }

    /// Writes every page of a list.
    pub async fn send_all<T, Listing: Future<Output = Result<Page<T>>>>(
        &self,
        list: impl Fn(PageRequest) -> Listing,
        mut write: impl FnMut(T, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let mut request = PageRequest::largest();
        loop {
            let page = list(request.clone()).await?;
            let mut chunk = Vec::new();
            page.items.into_iter().try_for_each(|item| write(item, &mut chunk))?;
            self.send(chunk).await?;
            request.cursor = page.next_cursor;
            if request.cursor.is_none() {
                return Ok(());
            }
        }
    }
}
