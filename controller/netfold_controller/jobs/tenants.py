"""Tenants, their tokens, and the Unix accounts that their commands run as."""

import hashlib
import os
import pwd
import re
import secrets
from typing import Annotated

from pydantic import AfterValidator, Field

from netfold.errors import InputError
from netfold.files import FileModel, suggestion
from netfold_controller.store import Store

OPERATOR = "operator"  # the tenant of the jobs that are submitted with the operator's token
_MIN_USER_UID = 1000


class NotFoundError(InputError):
    """The job or tenant does not exist, or the caller may not see it. The message is the same."""


def new_token() -> str:
    return f"nf_{secrets.token_urlsafe(32)}"  # The prefix keeps it from looking like an option.


def hash_token(token: str) -> str:
    """Returns the digest that is stored. A token is 256 random bits, so a fast hash is safe."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _find_account(account: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(account)
    except (KeyError, ValueError):
        return None


def _check_account(account: str) -> str:
    if not _find_account(account):
        raise ValueError(f"the controller's machine has no Unix account {account[:80]!r}")
    return account


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name):
        raise ValueError("use letters, digits, '_', '.' and '-', and begin with a letter or digit")
    if name.lower() == OPERATOR:
        raise ValueError(f"{OPERATOR!r} is kept for the operator's own jobs")
    return name


class TenantSettings(FileModel):
    """The operator sets a tenant's weight, quotas and Unix account."""

    weight: float = Field(default=1, ge=0.001, le=1000)
    max_workers: int | None = Field(default=None, ge=0, lt=2**31)
    max_slots: int | None = Field(default=None, ge=0, lt=2**31)
    max_members: int | None = Field(default=None, ge=0, lt=2**31)
    account: Annotated[str, AfterValidator(_check_account)] | None = None


class NewTenant(TenantSettings):
    name: Annotated[str, Field(max_length=64), AfterValidator(_check_name)]


class TenantRecord(TenantSettings):
    name: str
    account: str | None = None  # It is not validated, since it may have been removed.
    token_hash: str | None = None  # None once it is revoked


class TenantTable:
    """Keeps the tenants in the store, and indexes them in memory by name and by token.

    Each change is stored before it takes effect, so after a StoreError nothing has changed. A
    method that is given an unknown name raises NotFoundError.
    """

    def __init__(self, store: Store, trust_each_other: bool) -> None:
        self._store, self._trust_each_other = store, trust_each_other
        rows = store.database.execute("SELECT name, tenant FROM tenants ORDER BY name")
        self.by_name = {name: TenantRecord.model_validate_json(text) for name, text in rows}
        self._index()

    def _index(self) -> None:
        self.by_token_hash = {t.token_hash: t for t in self.by_name.values() if t.token_hash}

    def _save(self, tenant: TenantRecord) -> None:
        with self._store.transaction(urgent=True) as database:
            row = tenant.name, tenant.model_dump_json()
            database.execute("REPLACE INTO tenants VALUES (?, ?)", row)
        self.by_name[tenant.name] = tenant
        self._index()

    def get(self, name: str) -> TenantRecord:
        if name not in self.by_name:
            hint = suggestion(name, self.by_name)
            raise NotFoundError(f"there is no tenant {name[:80]!r}; {hint}")
        return self.by_name[name]

    def add(self, new: NewTenant) -> str:
        """Adds a tenant and returns its token. Raises InputError if the name is taken.

        The account defaults to the Unix user of the same name, unless that is a system account.
        """
        if new.name in self.by_name:
            raise InputError(
                f"there is a tenant {new.name!r} already; `netfold tenant set` changes it,"
                " and `netfold tenant token` gives it a new token"
            )
        same_name, token = _find_account(new.name), new_token()
        is_user = same_name and same_name.pw_uid >= _MIN_USER_UID
        account = new.account or (new.name if is_user else None)
        fields = dict(new) | {"account": account, "token_hash": hash_token(token)}
        self._save(TenantRecord.model_validate(fields))
        return token

    def change(self, name: str, settings: TenantSettings) -> None:
        self._save(self.get(name).model_copy(update=settings.model_dump(exclude_unset=True)))

    def renew_token(self, name: str) -> str:
        token = new_token()
        self._save(self.get(name).model_copy(update={"token_hash": hash_token(token)}))
        return token

    def revoke(self, name: str) -> None:
        self._save(self.get(name).model_copy(update={"token_hash": None}))

    def why_cannot_run(self, name: str) -> str | None:
        """Returns why the tenant's jobs would be refused, or None if they can run."""
        try:
            self.account_for(name)
        except InputError as error:
            return str(error)
        return None

    def account_for(self, name: str) -> str | None:
        """Returns the Unix account for the tenant's jobs, or None for the controller's own.

        Raises InputError if the tenant is revoked. It does so too if no account isolates the tenant
        from the controller, unless tenants trust each other.
        """
        if name == OPERATOR:
            return None
        if not self.get(name).token_hash:
            raise InputError("its tenant was revoked")
        account = self.get(name).account
        found = _find_account(account) if account else None
        if not found:
            problem = (
                f"it has no Unix account; `netfold tenant set {name} --account USER` gives one"
            )
        elif found.pw_uid in (0, os.geteuid()):
            problem = f"its account, {account}, could read the controller's secrets"
        elif os.geteuid():
            problem = f"the controller is not root, so it cannot become {account}"
        else:
            return account
        if self._trust_each_other:
            return None
        raise InputError(
            f"the tenant {name} cannot run commands: {problem}. If tenants trust each other,"
            " the operator can start the controller with --trust-tenants"
        )
