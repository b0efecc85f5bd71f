<?php

// Takes the place of Composer's autoloader, with Debian's Guzzle.
require 'GuzzleHttp/autoload.php';

spl_autoload_register(function (string $class): void {
    if (str_starts_with($class, 'Ramet\\')) {
        require __DIR__ . '/../../../../.build/clients/php/lib' . strtr(substr($class, strlen('Ramet')), '\\', '/') . '.php';
    }
});
