//! Timing a request out when it stalls, and not when its link is slow.

use std::io;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures::{TryStreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use object_store::PutPayload;
use object_store::client::{
    HttpClient, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody,
};
use tokio::sync::oneshot;
use tokio::time::timeout;

/// An upload that is slower than this has stalled. Linux notices sooner: the HTTP client has it
/// close a connection on which the server has taken nothing for 30 seconds.
const MIN_BYTES_PER_SECOND: usize = 16 << 10;
/// About the most bytes of a request body that can wait unsent in the socket's buffer.
const SOCKET_BUFFER_BYTES: usize = 4 << 20;

/// Sends a request. Fails if the server is silent for `stall_timeout` after the time allowed for
/// uploading the body.
pub(super) async fn execute(
    client: HttpClient,
    request: HttpRequest,
    stall_timeout: Duration,
) -> Result<HttpResponse, HttpError> {
    let length = request.body().content_length();
    let (request, handed_over) = watch_body(request).await?;
    let mut response = pin!(client.execute(request));
    let longest_upload = stall_timeout + time_to_send(length);
    let response = tokio::select! {
        response = &mut response => response?,
        sent = timeout(longest_upload, handed_over) => {
            let _ = sent.map_err(|_| stalled(longest_upload))?;
            // The end of the body is still in a buffer.
            let wait = stall_timeout + time_to_send(length.min(SOCKET_BUFFER_BYTES));
            timeout(wait, response).await.map_err(|_| stalled(wait))??
        }
    };
    Ok(response.map(|body| without_stalls(body, stall_timeout)))
}

fn time_to_send(bytes: usize) -> Duration {
    Duration::from_secs((bytes / MIN_BYTES_PER_SECOND) as u64)
}

/// Wraps a request's body so that the returned channel closes when the client has consumed it.
async fn watch_body(
    request: HttpRequest,
) -> Result<(HttpRequest, oneshot::Receiver<()>), HttpError> {
    struct Watched {
        bytes: Bytes,
        _alive: oneshot::Sender<()>,
    }

    impl AsRef<[u8]> for Watched {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    let (_alive, handed_over) = oneshot::channel();
    if request.body().as_bytes().is_some() {
        return Ok((request, handed_over));
    }
    let (head, body) = request.into_parts();
    let mut pieces: Vec<Bytes> = body.into_data_stream().try_collect().await?;
    if let Some(bytes) = pieces.pop() {
        pieces.push(Bytes::from_owner(Watched { bytes, _alive }));
    }
    Ok((HttpRequest::from_parts(head, PutPayload::from_iter(pieces).into()), handed_over))
}

/// Wraps a response body so that a read fails if no bytes arrive within `stall_timeout`.
fn without_stalls(body: HttpResponseBody, stall_timeout: Duration) -> HttpResponseBody {
    let next = move |mut body: HttpResponseBody| async move {
        let frame =
            timeout(stall_timeout, body.frame()).await.map_err(|_| stalled(stall_timeout))?;
        Ok(frame.transpose()?.map(|frame: Frame<Bytes>| (frame, body)))
    };
    HttpResponseBody::new(StreamBody::new(stream::try_unfold(body, next)))
}

fn stalled(wait: Duration) -> HttpError {
    let cause = format!("the server was silent for {} seconds", wait.as_secs());
    HttpError::new(HttpErrorKind::Timeout, io::Error::new(io::ErrorKind::TimedOut, cause))
}
