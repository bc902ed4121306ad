//! Wyoming's events: a line of JSON, then perhaps more JSON, then perhaps a payload.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use crate::error::{ApiError, Result};

const LONGEST_JSON: u64 = 1 << 20;
const LONGEST_PAYLOAD: u64 = 4 << 20;

#[derive(Deserialize)]
struct Header {
    r#type: String,
    data: Option<Map<String, Value>>,
    data_length: Option<u64>,
    payload_length: Option<u64>,
}

pub struct Event {
    pub kind: String,
    data: Value,
    pub payload: Vec<u8>,
}

impl Event {
    pub async fn read(input: &mut (impl AsyncBufRead + Unpin)) -> Result<Self> {
        let mut line = Vec::new();
        input.take(LONGEST_JSON).read_until(b'\n', &mut line).await.map_err(malformed)?;
        let header: Header = serde_json::from_slice(&line).map_err(malformed)?;
        let mut data = header.data.unwrap_or_default();
        let more = read_part(input, header.data_length, LONGEST_JSON).await?;
        if !more.is_empty() {
            data.extend(serde_json::from_slice::<Map<_, _>>(&more).map_err(malformed)?);
        }
        let payload = read_part(input, header.payload_length, LONGEST_PAYLOAD).await?;
        Ok(Self { kind: header.r#type, data: data.into(), payload })
    }

    pub fn data<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.data).map_err(malformed)
    }
}

/// Clients limit the length of the first line, so the data follows it.
pub fn encode(kind: &str, data: &Value) -> Vec<u8> {
    let data = data.to_string();
    format!("{}\n{data}", json!({"type": kind, "data_length": data.len()})).into_bytes()
}

async fn read_part(input: &mut (impl AsyncBufRead + Unpin), length: Option<u64>, limit: u64) -> Result<Vec<u8>> {
    let (length, mut bytes) = (length.unwrap_or(0), Vec::new());
    if length > limit {
        return Err(malformed(format!("a part has {length} bytes, and the limit is {limit}")));
    }
    let count = input.take(length).read_to_end(&mut bytes).await.map_err(malformed)?;
    if count as u64 == length { Ok(bytes) } else { Err(malformed("it is cut short")) }
}

fn malformed(cause: impl std::fmt::Display) -> ApiError {
    ApiError::invalid(format!("the event is malformed: {cause}"))
}
