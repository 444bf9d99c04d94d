"""What can be set about Kafka connections and HTTP."""

from typing import Literal, Self

from pydantic import Field, FilePath, HttpUrl, SecretStr, model_validator

from dseta.model_core.settings import Section

TopicName = Literal["trips", "traffic", "gps", "rejected", "alerts", "models"]


class RegistrySettings(Section, hide_input_in_errors=True):
    """A Confluent Schema Registry, for topics in Avro."""

    url: HttpUrl  # its address, without a login
    username: str | None = None  # for basic authentication
    password: SecretStr | None = None  # goes with `username`

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        if self.url.username or self.url.password:  # the address is logged
            raise ValueError("give the login as username and password, not in the url")
        if bool(self.username) != bool(self.password):
            raise ValueError("username and password go together")
        return self


class KafkaSettings(Section, hide_input_in_errors=True):
    """How every client connects. The names are librdkafka's, with `_` for `.`."""

    # whether to use TLS, a login, or both
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None  # how to log in
    sasl_username: str | None = None  # whom to log in as
    sasl_password: SecretStr | None = None  # best given as a variable
    ssl_ca_location: FilePath | None = None  # the authority behind the brokers' certificates; by default, the system's
    ssl_certificate_location: FilePath | None = None  # the client's own certificate, as PEM
    ssl_key_location: FilePath | None = None  # that certificate's key
    ssl_key_password: SecretStr | None = None  # if the key has one
    topics: dict[TopicName, str] = Field(default_factory=dict)  # a team's own names, in place of `<city>.<name>`
    schema_registry: RegistrySettings | None = None  # for Avro: its `url`, `username` and `password`

    @model_validator(mode="after")
    def _check_protocol(self) -> Self:
        # librdkafka would ignore what the protocol does not use, and connect with less security than was meant.
        sasl = (self.sasl_mechanism, self.sasl_username, self.sasl_password)
        if not all(sasl) if "SASL" in self.security_protocol else any(sasl):
            raise ValueError(
                "sasl_mechanism, sasl_username, sasl_password and a security_protocol of SASL_SSL or SASL_PLAINTEXT "
                "go together"
            )
        if "SSL" not in self.security_protocol and (self.ssl_ca_location or self.ssl_certificate_location):
            raise ValueError("the ssl_ settings need a security_protocol of SSL or SASL_SSL")
        return self

    def for_librdkafka(self) -> dict[str, str]:
        """With the secrets in clear: never log it."""
        return {
            name.replace("_", "."): value.get_secret_value() if isinstance(value, SecretStr) else str(value)
            for name, value in self.model_dump(exclude={"topics", "schema_registry"}, exclude_none=True).items()
        }


class HttpSettings(Section, hide_input_in_errors=True):
    host: str = "127.0.0.1"  # the address to listen on
    port: int = Field(8000, ge=1, le=65535)  # the port to listen on
    token: SecretStr | None = Field(None, min_length=1)  # a bearer token that every POST must then carry
    open_queries: bool = False  # with a token, ask for it only where events are taken
    max_pending: int = Field(2048, ge=1)  # requests in progress; further ones get a 503
