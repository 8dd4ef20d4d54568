"""Certificates and revocation lists, with the dates and addresses that a check needs."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

DAY = timedelta(days=1)


@dataclass
class Identity:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())

    def save(self, folder: Path) -> Path:
        """Writes the certificate and its key to one file."""
        path = folder / f"{self.certificate.serial_number:x}.pem"
        path.write_bytes(self.pem + self.key_pem)
        return path

    def revoke(self, other: "Identity", encoding: Encoding) -> bytes:
        """A revocation list that names `other`."""
        now = datetime.now(UTC)
        entry = x509.RevokedCertificateBuilder(other.certificate.serial_number, now - DAY)
        builder = x509.CertificateRevocationListBuilder().issuer_name(self.certificate.subject)
        builder = builder.last_update(now - DAY).next_update(now + DAY)
        builder = builder.add_extension(x509.CRLNumber(1), critical=False)
        builder = builder.add_revoked_certificate(entry.build())
        return builder.sign(self.key, SHA256()).public_bytes(encoding)


def issue(
    subject: str,
    issuer: Identity | None,
    *hosts: str,
    is_authority: bool = False,
    is_expired: bool = False,
    issuer_url: str = "",
) -> Identity:
    """With no `issuer`, the certificate is self-signed."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, subject)])
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=issuer.certificate.subject if issuer else name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - 2 * DAY,
        not_valid_after=now - DAY if is_expired else now + 2 * DAY,
    ).add_extension(x509.BasicConstraints(is_authority, None), critical=True)
    if hosts:
        names = x509.SubjectAlternativeName(map(x509.DNSName, hosts))
        builder = builder.add_extension(names, critical=False)
    if issuer_url:
        method = x509.oid.AuthorityInformationAccessOID.CA_ISSUERS
        access = x509.AccessDescription(method, x509.UniformResourceIdentifier(issuer_url))
        builder = builder.add_extension(x509.AuthorityInformationAccess([access]), critical=False)
    return Identity(builder.sign(issuer.key if issuer else key, SHA256()), key)
