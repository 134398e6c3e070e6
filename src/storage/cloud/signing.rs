//! Signing a request again, after it has been changed on its way out.

use std::sync::Weak;

use http::header::{AUTHORIZATION, HOST};
use object_store::CredentialProvider;
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::azure::{AzureAuthorizer, AzureCredential};
use object_store::client::{HttpError, HttpErrorKind, HttpRequest};

/// The credentials of the store that a client belongs to.
pub(super) enum Signer {
    S3(Weak<dyn CredentialProvider<Credential = AwsCredential>>),
    Azure(Weak<dyn CredentialProvider<Credential = AzureCredential>>),
}

impl Signer {
    /// Signs a request again, if it was signed. An S3 request is signed for `region`, if given.
    pub(super) async fn sign(
        &self,
        request: &mut HttpRequest,
        region: Option<&str>,
    ) -> Result<(), HttpError> {
        let failed = |cause| HttpError::new(HttpErrorKind::Unknown, cause);
        let header = |name| Some(request.headers().get(name)?.to_str().ok()?.to_owned());
        let (Some(signature), digest) =
            (header(AUTHORIZATION.as_str()), header("x-amz-content-sha256"))
        else {
            return Ok(());
        };
        match self {
            // The signature's credential scope is key/date/region/service/….
            Self::S3(keys)
                if let Some(keys) = keys.upgrade()
                    && let [.., own_region, service, _] =
                        signature.split('/').collect::<Vec<_>>()[..] =>
            {
                let keys = keys.get_credential().await.map_err(failed)?;
                let digest = digest.and_then(from_hex);
                AwsAuthorizer::new(&keys, service, region.unwrap_or(own_region))
                    .with_sign_payload(digest.is_some())
                    .authorize(request, digest.as_deref());
            }
            // Only a shared key signs each request. A token is valid for any request.
            Self::Azure(keys)
                if let Some(keys) = keys.upgrade()
                    && let Some(key) = signature.strip_prefix("SharedKey ")
                    && let Some((account, _)) = key.split_once(':') =>
            {
                request.headers_mut().remove(AUTHORIZATION);
                AzureAuthorizer::new(&*keys.get_credential().await.map_err(failed)?, account)
                    .authorize(request);
            }
            _ => {}
        }
        Ok(())
    }
}

/// Points a request for Amazon S3 at the host of `region`. Requests to other hosts are unchanged.
pub(super) fn redirect(request: &mut HttpRequest, region: &str) {
    let host = request.uri().host().and_then(|host| host.strip_suffix(".amazonaws.com"));
    let Some((service, old)) = host.and_then(|host| host.rsplit_once('.')) else { return };
    if !["s3", "s3-fips", "dualstack"].contains(&service.rsplit('.').next().unwrap_or_default()) {
        return;
    }
    let [old, new] = [old, region].map(|region| format!("{service}.{region}.amazonaws.com"));
    if let Ok(uri) = request.uri().to_string().replacen(&old, &new, 1).parse() {
        *request.uri_mut() = uri;
        request.headers_mut().remove(HOST);
    }
}

fn from_hex(text: String) -> Option<Vec<u8>> {
    let byte = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    text.as_bytes().chunks(2).map(byte).collect()
}

#[cfg(test)]
mod tests {
    use object_store::client::HttpRequestBody;

    use super::*;

    #[test]
    fn only_amazons_hosts_move_to_another_region() {
        let moved = |uri: &str| {
            let mut request = http::Request::get(uri).body(HttpRequestBody::empty()).unwrap();
            redirect(&mut request, "eu-north-1");
            request.uri().to_string()
        };
        assert_eq!(
            moved("https://s3.us-east-1.amazonaws.com/b/k"),
            "https://s3.eu-north-1.amazonaws.com/b/k"
        );
        assert_eq!(
            moved("https://b.s3.us-east-1.amazonaws.com/k"),
            "https://b.s3.eu-north-1.amazonaws.com/k"
        );
        for other in [
            "http://127.0.0.1:9000/b/k",
            "https://b.s3.amazonaws.com/k",
            "https://b.s3.us-east-1.vpce.amazonaws.com/k",
        ] {
            assert_eq!(moved(other), other);
        }
    }
}
