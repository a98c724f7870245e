//! Secret managers. Each is set up by the variables that its own tools read.

use object_store::{
    aws::{AmazonS3Builder, AwsAuthorizer},
    client::HttpRequestBody,
};
use wf_proto::{ErrorCode, TaskError, Timestamp, Value, percent_encode};

use crate::{
    setting,
    web::{Call, Fault, client_token},
};

pub struct Secret {
    pub text: String,
    /// When this version was made, if its manager tells.
    pub made_at: Option<Timestamp>,
}

/// The variables that open the managers and the buckets.
pub const KEYS: [&str; 8] = [
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "VAULT_TOKEN",
    "AZURE_CLIENT_SECRET",
    "AZURE_STORAGE_ACCOUNT_KEY",
    "AZURE_STORAGE_SAS_KEY",
    "GOOGLE_SERVICE_ACCOUNT_KEY",
    "GOOGLE_BEARER_TOKEN",
];

fn needed(variable: &str) -> Result<String, TaskError> {
    setting(variable)
        .ok_or_else(|| ErrorCode::NotFound.because(format!("{variable} is not set; set it where tasks run")))
}

fn at_second(seconds: &Value) -> Option<Timestamp> {
    seconds.as_f64().map(|seconds| Timestamp((seconds * 1e6) as i64))
}

/// `name` may end in `#KEY`, for one field of a secret that is JSON.
pub async fn read(provider: &str, name: &str) -> Result<Secret, Fault> {
    let (name, key) = name.split_once('#').map_or((name, None), |(name, key)| (name, Some(key)));
    let unset = |error: TaskError| TaskError { code: ErrorCode::Authentication, ..error };
    let (whole, made_at) = match provider {
        "vault" => {
            vault(name, &needed("VAULT_ADDR").map_err(unset)?, &needed("VAULT_TOKEN").map_err(unset)?).await?
        }
        "aws_sm" => aws(name).await?,
        "azure_kv" => azure(name).await?,
        _ => (needed(name)?.into(), None),
    };
    let fields =
        whole.as_str().and_then(|text| Value::from_json(text.as_bytes()).ok()).unwrap_or(whole.clone());
    let names = || fields.fields().map(|(name, _)| &**name).collect::<Vec<_>>().join(", ");
    let value = match (key, whole.as_object()) {
        (Some(key), _) => fields
            .get(key)
            .ok_or_else(|| format!("the secret `{name}` has no key `{key}`; it has {}", names())),
        (None, Some(all)) if all.len() == 1 => Ok(&all[0]),
        (None, Some(_)) => {
            Err(format!("the secret `{name}` has the keys {}; add one, as in `{name}#KEY`", names()))
        }
        (None, None) => Ok(&whole),
    };
    Ok(Secret { text: value.map_err(|cause| ErrorCode::NotFound.because(cause))?.to_string(), made_at })
}

/// `path` is as `vault kv get` takes it. One without a mount is under `secret`.
async fn vault(path: &str, server: &str, token: &str) -> Result<(Value, Option<Timestamp>), Fault> {
    let path = if path.contains('/') { path.trim_matches('/').to_owned() } else { format!("secret/{path}") };
    let get = |path: String| {
        let encoded: Vec<String> = path.split('/').map(percent_encode).collect();
        let call = Call::new("GET", format!("{}/v1/{}", server.trim_end_matches('/'), encoded.join("/")))
            .header("x-vault-token", token);
        let call = setting("VAULT_NAMESPACE")
            .into_iter()
            .fold(call, |call, namespace| call.header("x-vault-namespace", namespace));
        async move { call.send().await.map(|answer| answer.value()) }
    };
    // Any token that may read a path may ask this about its mount.
    let mount = get(format!("sys/internal/ui/mounts/{path}")).await?;
    if mount.at("data.options.version").as_str() != Some("2") {
        return Ok((get(path).await?.at("data").clone(), None));
    }
    let mount = mount.at("data.path").to_string();
    let found = get(format!("{mount}data/{}", path.strip_prefix(&mount).unwrap_or(&path))).await?;
    Ok((found.at("data.data").clone(), found.at("data.metadata.created_time").to_string().parse().ok()))
}

async fn aws(name: &str) -> Result<(Value, Option<Timestamp>), Fault> {
    let refused = |error: object_store::Error| {
        ErrorCode::Authentication.because(format!("no AWS credentials: {error}"))
    };
    let of_arn = name.strip_prefix("arn:").and_then(|rest| rest.split(':').nth(2)).map(str::to_owned);
    let region = of_arn.or_else(|| setting("AWS_REGION")).map_or_else(|| needed("AWS_DEFAULT_REGION"), Ok)?;
    let endpoint = setting("AWS_ENDPOINT_URL_SECRETS_MANAGER").or_else(|| setting("AWS_ENDPOINT_URL"));
    let url = format!(
        "{}/",
        endpoint.unwrap_or(format!("https://secretsmanager.{region}.amazonaws.com")).trim_end_matches('/')
    );
    // The client for S3 knows the usual sources of credentials, and how to sign.
    let any_bucket = AmazonS3Builder::from_env().with_bucket_name("unused").build().map_err(refused)?;
    let credential = any_bucket.credentials().get_credential().await.map_err(refused)?;
    let body = Value::object([("SecretId", name.into())]).to_json();
    let request = http::Request::post(&url).header("content-type", "application/x-amz-json-1.1");
    let request = request
        .header("x-amz-target", "secretsmanager.GetSecretValue")
        .body(HttpRequestBody::from(body.clone()));
    let mut request = request.map_err(|error| ErrorCode::InvalidInput.because(format!("{url}: {error}")))?;
    AwsAuthorizer::new(&credential, "secretsmanager", &region)
        .try_authorize(&mut request, None)
        .map_err(refused)?;
    let headers = request
        .headers()
        .iter()
        .map(|(name, value)| (name.to_string(), value.to_str().unwrap_or_default().to_owned()));
    let call = Call { headers: headers.collect(), body: body.into(), ..Call::new("POST", url) };
    let found = call.send().await.map_err(|mut fault| {
        for (word, code) in [
            ("ResourceNotFound", ErrorCode::NotFound),
            ("Throttling", ErrorCode::RateLimit),
            ("AccessDenied", ErrorCode::Authentication),
        ] {
            fault.error.code = if fault.error.message.contains(word) { code } else { fault.error.code };
        }
        fault
    })?;
    let found = found.value();
    Ok((
        found.get("SecretString").unwrap_or(found.at("SecretBinary")).clone(),
        at_second(found.at("CreatedDate")),
    ))
}

/// `name` is `SECRET`, or `VAULT/SECRET`.
async fn azure(name: &str) -> Result<(Value, Option<Timestamp>), Fault> {
    let needed =
        |variable| needed(variable).map_err(|error| TaskError { code: ErrorCode::Authentication, ..error });
    let (server, name) = match name.split_once('/') {
        Some((vault, name)) => (format!("https://{}.vault.azure.net", percent_encode(vault)), name),
        None => (needed("AZURE_KEYVAULT_URL")?, name),
    };
    let authority = setting("AZURE_AUTHORITY_HOST").unwrap_or("https://login.microsoftonline.com".into());
    let asking = Call::new(
        "POST",
        format!("{}/{}/oauth2/v2.0/token", authority.trim_end_matches('/'), needed("AZURE_TENANT_ID")?),
    );
    let (token, _) = client_token(asking.form([
        ("grant_type", "client_credentials".into()),
        ("client_id", needed("AZURE_CLIENT_ID")?),
        ("client_secret", needed("AZURE_CLIENT_SECRET")?),
        ("scope", "https://vault.azure.net/.default".into()),
    ]))
    .await?;
    let url = format!("{}/secrets/{}?api-version=7.4", server.trim_end_matches('/'), percent_encode(name));
    let found = Call::new("GET", url).bearer(&token).send().await?.value();
    Ok((found.at("value").clone(), at_second(found.at("attributes.created"))))
}
