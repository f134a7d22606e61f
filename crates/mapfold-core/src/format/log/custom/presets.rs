//! The formats that `--log-format` accepts by name.
//!
//! A vendor's format is written with nginx's variables where one gives a standard column, and otherwise with the names
//! in the vendor's documentation. Vendors append fields over time, so a line may lack the later ones, and the column
//! `extra` holds any that follow the known ones.

use super::directive::{Escaping, FormatString, Server};
use super::extraction::Extraction;
use super::layout::Layout;
use super::syntax::{Token, parse_format};
use super::variable::{LOCAL_TIME, Shape, Variable};

const COMMON: &str = r#"$remote_addr $remote_ident $remote_user [$time_local] "$request" $status $body_bytes_sent"#;

#[derive(PartialEq)]
enum Vendor {
    LoadBalancer,
    S3,
    Haproxy,
}

struct Preset {
    name: &'static str,
    vendor: Vendor,
    /// The fields that every line has. Quotes are omitted, since any field may have them.
    required_fields: &'static str,
    optional_fields: &'static str,
    /// The variables that are numbers, besides those of nginx.
    numbers: &'static str,
    time_shape: Shape,
}

const MICROSECOND_TIME: Shape = Shape::Time("0000-00-00T00:00:00.000000Z");
const HAPROXY_TIME: Shape = Shape::Time("00/???/0000:00:00:00.000");
const HAPROXY_NUMBERS: &str = "client_port receive_time_ms queue_time_ms connect_time_ms response_time_ms status \
    session_time_ms actconn feconn beconn srv_conn retries srv_queue backend_queue";

const PRESETS: [Preset; 6] = [
    Preset {
        name: "alb",
        vendor: Vendor::LoadBalancer,
        required_fields: "$type $time_local $elb $remote_addr:$client_port $target $request_processing_time \
            $target_processing_time $response_processing_time $status $target_status_code $received_bytes $bytes_sent \
            $request $http_user_agent $ssl_cipher $ssl_protocol $target_group_arn",
        optional_fields: "$trace_id $domain_name $chosen_cert_arn $matched_rule_priority $request_creation_time \
            $actions_executed $redirect_url $error_reason $target_port_list $target_status_code_list $classification \
            $classification_reason $conn_trace_id $transformed_host $transformed_uri $request_transform_status $extra",
        numbers: "client_port request_processing_time target_processing_time response_processing_time \
            target_status_code received_bytes",
        time_shape: MICROSECOND_TIME,
    },
    Preset {
        name: "elb",
        vendor: Vendor::LoadBalancer,
        required_fields: "$time_local $elb $remote_addr:$client_port $backend $request_processing_time \
            $backend_processing_time $response_processing_time $status $backend_status_code $received_bytes \
            $bytes_sent $request",
        optional_fields: "$http_user_agent $ssl_cipher $ssl_protocol $extra",
        numbers: "client_port request_processing_time backend_processing_time response_processing_time \
            backend_status_code received_bytes",
        time_shape: MICROSECOND_TIME,
    },
    Preset {
        name: "nlb",
        vendor: Vendor::LoadBalancer,
        required_fields: "$type $version $time_local $elb $listener $remote_addr:$client_port $destination \
            $connection_time $tls_handshake_time $received_bytes $bytes_sent $incoming_tls_alert $chosen_cert_arn \
            $chosen_cert_serial $tls_cipher $tls_protocol_version $tls_named_group $domain_name",
        optional_fields: "$alpn_fe_protocol $alpn_be_protocol $alpn_client_preference_list \
            $tls_connection_creation_time $extra",
        numbers: "client_port tls_handshake_time received_bytes",
        time_shape: Shape::Time("0000-00-00T00:00:00"),
    },
    Preset {
        name: "s3",
        vendor: Vendor::S3,
        required_fields: "$bucket_owner $bucket [$time_local] $remote_addr $remote_user $request_id $operation $key \
            $request $status $error_code $bytes_sent $object_size $request_time_ms $turn_around_time $http_referer \
            $http_user_agent",
        optional_fields: "$version_id $host_id $signature_version $cipher_suite $authentication_type $host_header \
            $tls_version $access_point_arn $acl_required $extra",
        numbers: "object_size turn_around_time",
        time_shape: LOCAL_TIME,
    },
    Preset {
        name: "haproxy",
        vendor: Vendor::Haproxy,
        required_fields: "$remote_addr:$client_port [$time_local] $frontend $backend/$server \
            $receive_time_ms/$queue_time_ms/$connect_time_ms/$response_time_ms/$request_time_ms $status $bytes_sent \
            $request_cookie $response_cookie $termination_state $actconn/$feconn/$beconn/$srv_conn/$retries \
            $srv_queue/$backend_queue $captured_headers$request",
        optional_fields: "$extra",
        numbers: HAPROXY_NUMBERS,
        time_shape: HAPROXY_TIME,
    },
    Preset {
        name: "haproxy-tcp",
        vendor: Vendor::Haproxy,
        required_fields: "$remote_addr:$client_port [$time_local] $frontend $backend/$server \
            $queue_time_ms/$connect_time_ms/$session_time_ms $bytes_sent $termination_state \
            $actconn/$feconn/$beconn/$srv_conn/$retries $srv_queue/$backend_queue",
        optional_fields: "$extra",
        numbers: HAPROXY_NUMBERS,
        time_shape: HAPROXY_TIME,
    },
];

impl Preset {
    fn compile(&self) -> Result<Layout, String> {
        let mut tokens = parse_nginx_format(format!("{} {}", self.required_fields, self.optional_fields))?;
        for token in &mut tokens {
            if let Token::Variable(variable) = token {
                self.adapt_variable(variable);
            }
        }
        // HAProxy escapes a byte as `#22`.
        let is_haproxy = self.vendor == Vendor::Haproxy;
        let mut layout = Layout::new(tokens, if is_haproxy { Escaping::None } else { Escaping::Default })?;
        layout.allows_header = is_haproxy;
        let required_count = self.required_fields.matches('$').count();
        layout.fields[required_count - 1..].iter_mut().for_each(|field| field.may_end_line = true);
        Ok(layout)
    }

    fn adapt_variable(&self, variable: &mut Variable) {
        let name = variable.name.as_str();
        variable.shape = match name {
            "remote_addr" | "extra" => variable.shape.clone(),
            "time_local" => self.time_shape.clone(),
            "captured_headers" => Shape::BracedGroups,
            "request" if self.vendor == Vendor::Haproxy => Shape::TruncatedQuoted,
            "http_referer" => Shape::QuotedBeforeWords(0),
            "http_user_agent" => Shape::QuotedBeforeWords(match self.name {
                "s3" => 9,
                "alb" => 3,
                _ => 2,
            }),
            // The list is `"h2","http/1.1"`.
            "alpn_client_preference_list" => Shape::Word,
            _ if variable.shape == Shape::Number || self.numbers.split(' ').any(|number| number == name) => {
                Shape::Number
            }
            "status" => Shape::Status,
            _ => Shape::Quoted,
        };
        match name {
            "retries" => {
                variable.standard_columns =
                    &[("retries", Extraction::Value), ("redispatched", Extraction::HasPlusSign)];
            }
            "captured_headers" => variable.extraction = Extraction::CapturedHeaders,
            _ if variable.shape == Shape::Number => variable.extraction = Extraction::NonNegative,
            "time_local" if self.name == "nlb" => variable.extraction = Extraction::UtcTime,
            "request" if self.vendor == Vendor::Haproxy => {
                variable.standard_columns = &[
                    ("method", Extraction::RequestPart(0)),
                    ("origin", Extraction::RequestOrigin),
                    ("path", Extraction::HaproxyText(&Extraction::RelativeRequestPath)),
                    ("query", Extraction::HaproxyText(&Extraction::RequestPart(2))),
                    ("protocol", Extraction::RequestPart(3)),
                ];
            }
            "request" if self.vendor == Vendor::LoadBalancer => {
                variable.standard_columns = &[
                    ("method", Extraction::RequestPart(0)),
                    ("origin", Extraction::RequestOrigin),
                    ("path", Extraction::RelativeRequestPath),
                    ("query", Extraction::RequestPart(2)),
                    ("protocol", Extraction::RequestPart(3)),
                ];
            }
            _ => {}
        }
        let column_name = if let [(column_name, _)] = variable.standard_columns { column_name } else { name };
        variable.label = format!("the field {column_name}");
    }
}

fn parse_nginx_format(text: String) -> Result<Vec<Token>, String> {
    parse_format(&FormatString { text, server: Some(Server::Nginx), escaping: Escaping::Default })
}

/// Compiles the preset called `name`, if there is one.
pub fn compile_preset(name: &str) -> Option<Result<Layout, String>> {
    let format = match name.to_lowercase().as_str() {
        "common" => COMMON.to_owned(),
        "combined" => format!(r#"{COMMON} "$http_referer" "$http_user_agent""#),
        name => return PRESETS.iter().find(|preset| preset.name == name).map(Preset::compile),
    };
    Some(parse_nginx_format(format).and_then(|tokens| Layout::new(tokens, Escaping::Default)))
}
